"""The scenes of `benchmarks.isolation`, which loads every module here. See `benchmarks.stage.scene`."""
