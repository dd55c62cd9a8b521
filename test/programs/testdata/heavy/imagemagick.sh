# needs: convert identify
produce() { convert -size 64x64 gradient: a.png; convert a.png -resize 50% b.tiff; }
consume() { identify -format '%w %#\n' a.png b.tiff; }
