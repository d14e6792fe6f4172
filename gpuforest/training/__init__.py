"""From a data set, an equation and settings to a fitted forest: `train.train`."""
