"""The checks of the data: faults that only the user can confirm and mend."""
