add_library(yolo-cache STATIC binder.c binding.c cache.c clues.c digests.c entry.c
                              epochs.c filesystem.c finder.c
                              fingerprint.c frames.c images.c layers.c learnt.c learnt_names.c
                              loader.c map.c metadata.c notice.c opening.c pinning.c placing.c pool.c quiet.c
                              resident.c served.c snapshot.c store.c survey.c targets.c touch.c
                              upkeep.c vouch.c)
target_link_libraries(yolo-cache PUBLIC yolo-image yolo-pins)
