/* The limits that a container or a batch scheduler has set on this process, by cgroup v1 or v2. */
#pragma once

/* Each is the least that the process's group and those above it allow, or INFINITY. `root` is the
 * folder that holds proc/ and sys/. */
double ac_cgroup_cores(const char *root);
double ac_cgroup_bytes(const char *root);
