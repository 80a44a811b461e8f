"""Fits to people's judgments of generalization, and the analyses of Vong et al. (2013)."""
