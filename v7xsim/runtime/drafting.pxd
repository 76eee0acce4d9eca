from v7xsim.runtime.batch_shape cimport BatchShape

cpdef BatchShape first_pass(BatchShape batch)
cpdef BatchShape later_pass(BatchShape batch, windows, pools)
