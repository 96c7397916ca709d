"""What all estimators and models share: params, the fit template, and saved files."""
