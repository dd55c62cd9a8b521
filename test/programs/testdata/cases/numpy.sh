# python: numpy
produce() { python <<'END'
import numpy as np
a = np.arange(50000.0).reshape(500, 100)
np.save("a.npy", a)
np.save("mapped.npy", a * 2)
np.savez("b.npz", a=a, b=a.T)
np.savetxt("c.txt", a[:20])
m = np.memmap("d.bin", dtype="f8", mode="w+", shape=a.shape)
m[:] = a * 3
END
}
consume() { python <<'END'
import numpy as np
print(np.loadtxt("c.txt").sum(), np.load("a.npy").sum(), np.load("mapped.npy", mmap_mode="r").sum())
print(np.load("b.npz")["b"][3].sum(), np.fromfile("d.bin").sum())
END
}
