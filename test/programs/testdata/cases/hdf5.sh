# python: h5py
produce() { python <<'END'
import h5py
for name, mode in ("w.h5", "w"), ("a.h5", "a"), ("x.h5", "x"):
    with h5py.File(name, mode) as file:
        file.create_dataset("g/d", data=range(50000), compression="gzip")
END
}
consume() { python <<'END'
import h5py
for name, mode in ("w.h5", "r"), ("a.h5", "r+"), ("x.h5", "r"):
    with h5py.File(name, mode) as file:
        print(file["g/d"][:].sum())
END
}
