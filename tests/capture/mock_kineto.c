/* Subscribes to CUPTI as torch.profiler does, from a library of its own. */
#include <cupti.h>

int calls_seen;
static CUpti_SubscriberHandle handle;
static void count(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *call) { ++*(int *)data; }

int subscribe(void) { return cuptiSubscribe(&handle, count, &calls_seen); }
int unsubscribe(void) { return cuptiUnsubscribe(handle); }
