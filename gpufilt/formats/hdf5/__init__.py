"""HDF5 through h5py: plain datasets, and the layouts of Imaris and BigDataViewer."""
