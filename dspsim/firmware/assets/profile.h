/* The runtime's profiling hooks, which are empty unless NETWORK_PROFILE is defined. */
#ifndef PROFILE_H
#define PROFILE_H

#ifdef NETWORK_PROFILE
void profile_start_core(int core);
void profile_start_group(int core, int group);
void profile_record_computation(int core, int group, int layer);
void profile_finish_core(int core);
#else
#define profile_start_core(core) ((void)0)
#define profile_start_group(core, group) ((void)0)
#define profile_record_computation(core, group, layer) ((void)(layer))
#define profile_finish_core(core) ((void)0)
#endif

/* The first line of the profile, and the fields that end each other line: the scenario's settings. */
extern const char profile_header[], profile_settings[];

/* Each is a field of a CSV file. */
extern const char *const layer_names[];

#endif
