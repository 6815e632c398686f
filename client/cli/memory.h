/* compilectl has nothing to save when memory runs out, so it says so and exits. */
#pragma once

/* Call it first. It covers GLib, which would abort, and Jansson, which would leave values out. */
void cli_exit_when_memory_runs_out(void);
