# python: shutil
produce() { python <<'END'
import multiprocessing, os, pathlib, shutil, subprocess, tempfile
os.makedirs("p/q")
pathlib.Path("p/q/module.py").write_text("x = 7")
shutil.copytree("p", "copy")
with tempfile.NamedTemporaryFile(dir=".", delete=False) as file:
    file.write(b"replaced")
os.replace(file.name, "replaced")
with open("child", "w") as file:
    subprocess.run(["seq", "3"], stdout=file, check=True)
with open("log", "w") as log, multiprocessing.Pool(2) as pool:
    print(pool.map(abs, [-1, -2]), file=log)
END
}
consume() { python -B <<'END'
import pathlib, sys
sys.path.insert(0, "p/q")
import module
print(module.x, [(str(p), p.read_text()) for p in sorted(pathlib.Path().rglob("*")) if p.is_file()])
END
}
