"""`kpti_curves`: the main figure of Gregg's article, from his logs, a model or the simulator."""
