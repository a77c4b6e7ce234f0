"""The engines, as they run a published model. Each is made for one Contender."""
