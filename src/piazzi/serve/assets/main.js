// The page follows the document.

import { stopAll } from "./channel.js";
import { showControls, showHistory, watchControls } from "./controls.js";
import { openExample, watchData } from "./data.js";
import { onChange, restore } from "./document.js";
import { $ } from "./dom.js";
import { watchDownloads } from "./downloads.js";
import { showView, watchFigure } from "./figure.js";
import { fits, refit } from "./fitting.js";
import { showSettings, watchParameters } from "./parameters.js";
import { watchPointer } from "./pointer.js";
import { showPredictions } from "./predict.js";
import { followSource, isRead, tryDrafts, watchReading } from "./reading.js";
import { keepWork, keptWork } from "./storage.js";
import { suggest, watchSuggestions } from "./suggestions.js";

onChange((manner) => {
  if (!isRead()) $("work").inert = true; // What is on show is of other data.
  followSource(() => {
    $("work").inert = false;
    refit(manner);
    showControls();
    showSettings();
    showView(fits.waiting);
    suggest();
    if (!fits.waiting) showPredictions();
    tryDrafts();
  });
  showHistory();
  keepWork();
});

const menus = await (await fetch("api/menus")).json();
const watchers = [watchControls, watchData, watchReading, watchFigure, watchPointer, watchParameters, watchSuggestions, watchDownloads];
for (const watch of watchers) watch(menus);
$("stop").addEventListener("click", stopAll);

const kept = keptWork();
if (kept) restore(kept);
else openExample(menus.examples[0]);
