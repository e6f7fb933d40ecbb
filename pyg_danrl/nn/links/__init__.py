"""The LinkPredictor: candidates, their signals, and the ranker that weighs those."""
