! records write|read: Fortran opens to read and write, and by default creates.
program records
  character(8) :: way
  integer :: i, values(1000)
  logical :: there
  call get_command_argument(1, way)
  if (way == 'write') then
    values = [(i * i, i = 1, 1000)]
    open(10, file='text')
    write(10, *) values
    close(10)
    open(11, file='old', form='unformatted', status='replace')
    write(11) values
    close(11)
    open(12, file='never-closed', access='stream')
    write(12) values
  else
    open(10, file='text')
    read(10, *) values
    print *, sum(values)
    open(11, file='old', form='unformatted', status='old')
    read(11) values
    print *, sum(values)
    open(12, file='never-closed', access='stream', action='read')
    read(12) values
    inquire(file='absent', exist=there)
    print *, sum(values), there
  end if
end program
