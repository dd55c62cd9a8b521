# needs: lua5.4
produce() { lua5.4 -e 'io.open("m.lua", "w"):write("return 7"); io.output("f"); io.write("never closed")'; }
consume() { lua5.4 -e 'print(dofile("m.lua"), io.open("f"):read("a"))'; }
