// One file, so that these suites share one Chromium. The page sees a store only through the API, which is
// tested on both, so each behaviour runs on one store unless the store changes the outcome.
import './dashboard/live.js';
import './dashboard/actions.js';
import './dashboard/strain.js';
import './dashboard/demo.js';
