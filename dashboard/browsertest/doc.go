// Package browsertest drives the dashboard in headless Chromium and Firefox. It is a
// module of its own, so that warren's users never download a browser driver.
package browsertest
