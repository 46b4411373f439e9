"""Outside simulators as Gymnasium environments. Workers receive these modules by value, so none imports torch."""
