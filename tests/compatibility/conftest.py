import pytest

pytest.importorskip("dask")
pytest.importorskip("zarr")
