# needs: busybox
produce() { busybox sh -c 'mkdir d; busybox seq 99 > d/a; busybox cp d/a b; busybox gzip -c b > b.gz'; }
consume() { busybox sh -c 'busybox zcat b.gz | busybox md5sum; busybox find . | sort; busybox md5sum d/*'; }
