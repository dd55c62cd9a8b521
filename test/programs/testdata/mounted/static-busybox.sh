# needs: busybox-static
box() { (exec -a busybox busybox-static "$@"); }
produce() {
    box sh -c 'mkdir -p d/e; seq 400000 > d/a; cp d/a b; gzip -c b > b.gz; ln -s d/a link; tar cf t.tar d; sed -i s/9/nine/ b; echo end >> b; mv b d/e/c'
    cp "$(command -v busybox-static)" busybox
}
consume() { ./busybox sh -c 'zcat b.gz | md5sum; find . | sort; md5sum d/a d/e/c link; tar tf t.tar | sort; tail -n 1 d/e/c; stat -c "%n %s" d/a'; }
