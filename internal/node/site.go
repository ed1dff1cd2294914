package node

import "context"

// Site is the server around a dashboard, as far as the user of one request may see it.
type Site struct {
	User        string
	Hosts       []HostLink
	Connections func() []Connection // of the virtual host that is shown
}

// HostLink leads to the dashboard of a virtual host.
type HostLink struct {
	Name string
	Link string // relative to the request's URL
}

type siteKey struct{}

// WithSite returns a context for a dashboard's request.
func WithSite(ctx context.Context, s Site) context.Context {
	return context.WithValue(ctx, siteKey{}, s)
}

// SiteOf reports false for a dashboard that no server wraps.
func SiteOf(ctx context.Context) (Site, bool) {
	s, ok := ctx.Value(siteKey{}).(Site)
	return s, ok
}
