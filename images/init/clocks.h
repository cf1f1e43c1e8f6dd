/* Time and chance for what the preload library cannot reach: static programs, and bare system calls. */
#pragma once
#include "init.h"
#include "readings.h"

/* A process that has made such a call. */
struct caller {
    pid_t id;
    unsigned run;
    bool is_examined, is_static, is_identified, is_paced, is_left_alone;
    bool bypasses_libc; /* it has the preload library, which has given it an identity too */
    struct identity identity;
    struct cursor cursor;
    struct view view;
    uint64_t readings, devices, draws[SIZE_CLASSES];
};

/* callers.c */
struct caller *caller_of(pid_t thread);
void forget_caller(pid_t thread);
void forget_callers(void);
struct identity identity_of(struct caller *caller);
struct key key_of_caller(struct caller *caller, enum purpose purpose, uint32_t label, uint64_t count);
/* From now on, and in every replay, the process keeps the run's clock. */
void pace_process(pid_t thread);
/* 0 if the process's auxiliary vector has no such entry. */
uint64_t auxiliary_value(pid_t process, uint64_t type);

/* vdso.c */
#define DIVERTED_READING 0x52455052 /* the third argument of a clock_gettime() that is ours to answer */
void divert_wall_clock(pid_t process);
void stop_diverting(pid_t process);
void hide_fast_entropy(pid_t process);

/* chance.c */
bool pins_all_entropy(void);
void pin_start_bytes(struct caller *caller);
/* These return true if they have answered the call. */
bool answer_draw(const struct seccomp_notif *call);
bool answer_device(const struct seccomp_notif *call, uint64_t path, int flags);
/* Whether its standard input stands for /dev/urandom, and so is no conversation. */
bool has_random_input(pid_t process);
extern int hungry_devices;
void feed_devices(void);
void close_devices(void);
