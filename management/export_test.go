package management

import "slices"

// Endpoints lists each as "GET queues/{vhost}".
func Endpoints() (all []string) {
	for _, e := range slices.Concat(routes, testingRoutes) {
		all = append(all, e.method+" "+e.path)
	}
	return all
}
