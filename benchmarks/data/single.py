"""Tables without tasks: the features, then `target`. Every row is kept, in the source's order."""


def airfoil_self_noise(source):
    tests = source("msalibian/STAT547O").csv("airfoil_self_noise.dat", sep="\t")
    return tests.rename(columns={"Pressure": "target"})


def credit_g(source):
    names = [*(f"attribute{number}" for number in range(1, 21)), "target"]
    loans = source("jbrownlee/Datasets").csv("german.csv", names=names)
    return loans.assign(target=loans.target.map({1: "1 good", 2: "2 bad"}))


credit_g.__name__ = "credit-g"  # its usual name, and so its file's


def healthcare_insurance_expenses(source):
    people = source("stedy/Machine-Learning-with-R-datasets").csv("insurance.csv")
    return people.rename(columns={"charges": "target"})


def maternal_health_risk(source):
    repository = source("yoga-tirta/DataScience_Dataset")
    mothers = repository.csv("Maternal Health Risk Data Set.csv", sep="\t")
    return mothers.rename(columns={"RiskLevel": "target"})


CONVERTERS = [airfoil_self_noise, credit_g, healthcare_insurance_expenses, maternal_health_risk]
