# publish: exit
produce() {
    echo 1 > f; echo 2 >> f
    seq 1000 > big; install -m 750 big installed; gzip -n big
    seq 9 > edited; sed -i s/5/five/ edited
    seq 9 > dated; touch -d @1234567890.5 dated
    seq 3 > gone; rm gone
}
consume() {
    cat f edited; stat -c '%a %s' installed; stat -c %y dated; zcat big.gz | cksum; ls
}
