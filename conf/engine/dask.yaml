defaults: [local, _self_]
kind: dask
address: null   # a scheduler, as in tcp://host:8786; without one a cluster is started on loopback
