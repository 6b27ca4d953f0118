"""The methods that solve a linear mixed model: that of the scores, quasi-likelihood and Gibbs sampling."""
