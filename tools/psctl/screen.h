/* The terminal as a full screen. It is given back also when a signal ends or suspends the process. */
#pragma once

#include "common/base/base.h"

void screen_enter(void);
void screen_leave(void);

/* Empties the screen, and returns how many lines fit. What is printed next shows at screen_wait(). */
unsigned screen_clear(void);
/* Returns false as soon as the user presses q. */
bool screen_wait(PsTime time);
