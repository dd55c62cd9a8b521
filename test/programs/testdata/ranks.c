/* An MPICH program whose first rank prints how many there are. It declares what
 * it uses, so that it builds where only the library is installed. */
#include <stdio.h>

enum { MPI_COMM_WORLD = 0x44000000 };
int MPI_Init(int *argc, char ***argv), MPI_Finalize(void), MPI_Barrier(int communicator);
int MPI_Comm_rank(int communicator, int *rank), MPI_Comm_size(int communicator, int *size);

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!rank) printf("%d\n", size);
    return MPI_Finalize();
}
