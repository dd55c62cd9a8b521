#define DAYS_IN_A_YEAR 365.25

/* The days that a circular orbit takes, for a radius in astronomical units. */
double period(double radius);
