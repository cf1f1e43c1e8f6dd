/* The init's part in the agent's clocks and entropy. */
#include "init.h"

const struct part clock_part = {0};
