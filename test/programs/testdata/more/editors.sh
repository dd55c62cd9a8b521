# needs: ed patch file
# publish: exit
produce() { printf 'a\none\ntwo\n.\nw f\nq\n' | ed -s; printf '1c1\n< one\n---\n> uno\n' | patch -s f; sort -r -o f f; split -l1 f; }
consume() { file f; cat xa?; }
