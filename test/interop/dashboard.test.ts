// One file, so that these suites share one Chromium. Whatever lists, follows or changes a store runs on both;
// what only the page decides, such as layout, escaping and sign-in, runs on one.
import './dashboard/live.js';
import './dashboard/actions.js';
import './dashboard/strain.js';
import './dashboard/demo.js';
