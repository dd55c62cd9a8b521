# python: zarr
# probes: absent names
produce() { python <<'END'
import zarr
array = zarr.open_group("store", mode="w").create_dataset("a", shape=(40, 40), chunks=(10, 10), dtype="i4")
for row in range(3):  # the last row of chunks is never written
    array[row * 10 : row * 10 + 10] = row + 1
END
}
consume() { python <<'END'
import zarr
group = zarr.open_group("store", mode="r")
print(group["a"][:].sum(axis=1), list(group))
END
}
