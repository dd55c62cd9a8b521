# python: netCDF4
formats='"NETCDF4", "NETCDF3_CLASSIC"'
produce() { python <<END
import netCDF4
for format in $formats:
    with netCDF4.Dataset(format + ".nc", "w", format=format) as file:
        file.createDimension("t", None)
        file.createVariable("v", "f8", ("t",))[:] = range(5000)
END
}
consume() { python <<END
import netCDF4
for format in $formats:
    with netCDF4.Dataset(format + ".nc") as file:
        print(file["v"][:].sum())
END
}
