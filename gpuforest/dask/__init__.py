"""One forest on a Dask cluster: `fit` divides the trees, and `predict` the queries."""

from gpuforest.dask.fitting import fit
from gpuforest.dask.predicting import predict

__all__ = ["fit", "predict"]
