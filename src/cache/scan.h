/*
 * Walks the top of the source and shows the finder what is there, so that an image has its places
 * before the first boot. While one still lacks a place, it also watches for what arrives. The
 * caller holds the cache's `work`.
 */
#pragma once

#include "cache/matcher.h"

YoloSurvey *yolo_survey_new(YoloCache *cache);

/* Walks the source anew, to the end. */
void yolo_survey_run(YoloSurvey *survey);

/* Plans a walk, or a look at what has changed since, if an image lacks a place. */
void yolo_survey_poll(YoloSurvey *survey);

/* Does a few milliseconds of what is planned. Returns whether there was anything. */
bool yolo_survey_step(YoloSurvey *survey);
