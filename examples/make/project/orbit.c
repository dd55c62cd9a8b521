#include <math.h>
#include <orbit.h>

double period(double radius)
{
    return DAYS_IN_A_YEAR * pow(radius, 1.5);
}
