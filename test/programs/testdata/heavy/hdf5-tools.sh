# needs: ncgen ncdump h5repack h5dump
produce() { echo 'netcdf a { dimensions: x = 3; variables: int v(x); data: v = 1, 2, 3; }' | ncgen -k nc4 -o a.nc; h5repack a.nc b.h5; }
consume() { ncdump a.nc; h5dump -d v b.h5 | grep '(0)' | head -1; }
