"""Estimators that do not maximise the marginal likelihood. They share its data, its design and its `Fit`."""
