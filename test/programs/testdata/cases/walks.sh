# builds: walks.c
# fetches: nothing
produce() {
    mkdir -p sub/deep/deeper other
    seq 10 > top; seq 20 > sub/one; seq 30 > sub/deep/two.c; seq 40 > sub/deep/deeper/three; seq 5 > other/.x
    ln -s ../top sub/link
}
consume() {
    for way in glob scandir fts fts-logical fts-nostat fts-steered; do walks $way "$D"; done
    for way in ftw nftw nftw-depth nftw-prune stream records; do walks $way "$D" | sort; done
}
