package codec_test

import (
	"encoding/xml"
	"fmt"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/codec"
	"github.com/warren/warren/internal/codec/sample/orders"
	"github.com/warren/warren/internal/codec/sample/users"
)

var (
	order = orders.Created{ID: "o-1", Cents: 5}
	user  = users.Created{ID: "u-7", Email: "a@example.com"}
)

// Created is orders.Created after a move.
type Created orders.Created

func (Created) String() string { return "moved" }

type message struct {
	data  []byte
	label codec.Label
}

func encode(t *testing.T, ts *codec.Types, v any) message {
	t.Helper()
	data, err := codec.JSON{}.Marshal(v)
	require.NoError(t, err)
	return message{data, ts.Label(reflect.TypeOf(v))}
}

// onTheWire is also how the first release stored m.
func (m message) onTheWire() message { return message{m.data, codec.Label{Name: m.label.Name}} }

func decode[T any](ts *codec.Types, m message) (any, error) {
	return ts.Decode(codec.JSON{}, m.data, m.label, reflect.TypeFor[T]())
}

func reads[T any](t *testing.T, ts *codec.Types, m message, want T) {
	t.Helper()
	got, err := decode[T](ts, m)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func refuses[T any](t *testing.T, ts *codec.Types, m message, cause string) {
	t.Helper()
	_, err := decode[T](ts, m)
	assert.ErrorContains(t, err, cause)
}

func with[T any](t *testing.T, ts *codec.Types, name string, former ...string) *codec.Types {
	t.Helper()
	require.NoError(t, ts.Register(reflect.TypeFor[T](), name, former...))
	return ts
}

func none() *codec.Types { return new(codec.Types) }

// Labels are in users' files.
func TestLabelsKeepTheirValues(t *testing.T) {
	const path = "github.com/warren/warren/internal/codec/sample/orders"
	assert.Equal(t, codec.Label{Name: "Created", Origin: "0e2e4e8876736ff6 " + path + ".Created"}, encode(t, none(), &order).label)
	assert.Equal(t, codec.Label{Name: "map[string][]*orders.Created", Origin: "706d74d8e1aab72e map[string][]*" + path + ".Created"},
		encode(t, none(), map[string][]*orders.Created{}).label)
	assert.Equal(t, codec.Label{Name: "shop.order"}, encode(t, with[orders.Created](t, none(), "shop.order"), order).label)
}

func TestOtherPackageNeedsTheSameFields(t *testing.T) {
	m := encode(t, none(), order)
	reads(t, none(), m, Created(order))
	refuses[users.Created](t, none(), m, "other fields")
	{
		type Created struct {
			ID    string
			Cents int
			Note  string `json:",omitempty"`
		}
		refuses[Created](t, none(), m, "other fields")
		reads(t, with[Created](t, none(), "Created", reflect.TypeOf(order).PkgPath()+".Created"), m, Created{"o-1", 5, ""})
	}
	{
		type Created struct {
			ID    string
			Cents float64
		}
		refuses[Created](t, none(), m, "other fields")
	}
}

func TestSamePackageMayChangeItsFields(t *testing.T) {
	m := encode(t, none(), Created(order))
	type Created struct{ ID, Note string }
	reads(t, none(), m, Created{ID: "o-1"})
	reads(t, with[Created](t, none(), "shop.order"), m, Created{ID: "o-1"})
}

func TestRegisteredTypeHasNotMoved(t *testing.T) {
	refuses[Created](t, with[orders.Created](t, none(), "shop.order"), encode(t, none(), order), "consume it as that type")
}

func TestTypeInUseHasNotMoved(t *testing.T) {
	m := encode(t, none(), order)
	for name, use := range map[string]func(*codec.Coder){
		"encoded":  func(c *codec.Coder) { encode(t, &c.Types, &order) },
		"decoded":  func(c *codec.Coder) { reads(t, &c.Types, m, order) },
		"consumer": func(c *codec.Coder) { require.NoError(t, c.CheckDecodable(reflect.TypeOf(order))) },
	} {
		t.Run(name, func(t *testing.T) {
			var c codec.Coder
			use(&c)
			refuses[Created](t, &c.Types, m, "consume it as that type")
			reads(t, &c.Types, m.onTheWire(), Created(order))
		})
	}
	ts := with[Created](t, none(), "Created", reflect.TypeOf(order).PkgPath()+".Created")
	reads(t, ts, encode(t, ts, order), Created(order))
}

func TestRegisteringKeepsWiderAndNarrowerBodies(t *testing.T) {
	bare := func(data string) message { return message{[]byte(data), codec.Label{Name: "Created"}} }
	wider := bare(`{"id":"o-1","Cents":5,"Note":"x"}`)
	ts := with[orders.Created](t, none(), "shop.order")
	reads(t, ts, wider, order)
	reads[any](t, ts, wider, order)
	reads(t, ts, bare(`{"ID":"o-1"}`), orders.Created{ID: "o-1"})

	type Created struct {
		ID, Note string
		Cents    int
	}
	ts = with[Created](t, with[orders.Created](t, none(), "shop.order"), "noted")
	refuses[orders.Created](t, ts, wider, "former name")
	reads[any](t, ts, wider, Created{"o-1", "x", 5})
}

func TestWithoutAnOriginABareNameIsEnoughButAQualifiedOneHasToFit(t *testing.T) {
	reads(t, none(), encode(t, none(), user).onTheWire(), orders.Created{ID: "u-7"})
	reads(t, none(), encode(t, none(), []orders.Created{order}).onTheWire(), []Created{Created(order)})
	refuses[[]orders.Created](t, none(), encode(t, none(), []users.Created{user}).onTheWire(), "other fields")
	refuses[[]orders.Refund](t, none(), encode(t, none(), []orders.Created{order}).onTheWire(), "whose name is")
}

func TestChosenNameIsNeverTakenForAPackageAndAType(t *testing.T) {
	refuses[orders.Created](t, none(), encode(t, with[Created](t, none(), "shop.Created"), Created(order)), "whose name is")
}

func TestChosenNameOutlivesAnyChange(t *testing.T) {
	for _, name := range []string{"event", "Created"} {
		m := encode(t, with[users.Created](t, none(), name), user)
		reads(t, with[orders.Created](t, none(), name), m, orders.Created{ID: "u-7"})
	}
}

func TestRegisteringAGoNameDoesNotClaimItsNamesakes(t *testing.T) {
	ts := with[orders.Created](t, none(), "Created")
	refuses[orders.Created](t, ts, encode(t, ts, user), "other fields")
	refuses[any](t, ts, encode(t, ts, user), "other fields")
	refuses[users.Created](t, ts, encode(t, ts, order), "consume it as that type")
	reads(t, ts, encode(t, ts, user), user)
}

func TestGoNameOfARegisteredType(t *testing.T) {
	ts := with[orders.Created](t, none(), "shop.order")
	reads(t, ts, encode(t, none(), order).onTheWire(), order)
	refuses[orders.Created](t, ts, encode(t, none(), user).onTheWire(), "former name")
	reads(t, with[orders.Created](t, none(), "shop.order", "Created"), encode(t, none(), user).onTheWire(), orders.Created{ID: "u-7"})

	type createdV1 orders.Created
	with[createdV1](t, ts, "Created")
	refuses[orders.Created](t, ts, encode(t, ts, createdV1(order)), "whose name is")
}

func TestFormerNameInsideASlice(t *testing.T) {
	type Purchase orders.Created
	ts, m := with[Purchase](t, none(), "purchase", "Created"), encode(t, none(), []orders.Created{order})
	reads(t, ts, m, []Purchase{Purchase(order)})
	reads(t, ts, m.onTheWire(), []Purchase{Purchase(order)})
}

func TestInterfaceGetsTheTypeThatWasSent(t *testing.T) {
	ts := with[*users.Created](t, with[orders.Created](t, none(), "order"), "user")
	for _, v := range []any{order, &user} {
		reads(t, ts, encode(t, ts, v), v)
		reads(t, ts, encode(t, none(), v), v)
		reads(t, ts, encode(t, none(), v).onTheWire(), v)
	}
	refuses[any](t, ts, message{[]byte(`{"ID":"1"}`), codec.Label{Name: "Created"}}, "may be a")
	refuses[any](t, ts, encode(t, ts, 1), "WithType")
}

func TestOriginOfAnotherTypeIsIgnored(t *testing.T) {
	m := encode(t, none(), orders.Refund{Cents: 1})
	m.label.Origin = encode(t, none(), user).label.Origin
	reads(t, none(), m, orders.Refund{Cents: 1})
}

func TestRecursiveTypesHaveALabel(t *testing.T) {
	type tree struct {
		Children []tree
		Parent   *tree
	}
	type nest map[string]nest
	reads(t, none(), encode(t, none(), tree{Parent: &tree{}}), tree{Parent: &tree{}})
	reads(t, none(), encode(t, none(), nest{"a": nil}), nest{"a": nil})
}

func TestImplements(t *testing.T) {
	stringer := reflect.TypeFor[fmt.Stringer]()
	assert.False(t, with[orders.Created](t, none(), "order").Implements(stringer))
	assert.True(t, with[Created](t, none(), "order").Implements(stringer))
}

func TestBadRegistrations(t *testing.T) {
	ts := with[orders.Created](t, none(), "order", "old")
	other := reflect.TypeFor[users.Created]()
	require.ErrorContains(t, ts.Register(other, "user", ""), "empty")
	require.ErrorContains(t, ts.Register(other, "old"), "already the name of orders.Created")
	require.ErrorContains(t, ts.Register(other, "user", "order"), "already the name of orders.Created")
	require.ErrorContains(t, ts.Register(reflect.TypeOf(&order), "new"), `already named "order"`)
	require.ErrorContains(t, ts.Register(reflect.TypeFor[error](), "error"), "interface")
	require.NoError(t, ts.Register(reflect.TypeOf(&order), "order"))
}

type markup struct{}

func (markup) ContentType() string                { return "application/xml" }
func (markup) Marshal(v any) ([]byte, error)      { return xml.Marshal(v) }
func (markup) Unmarshal(data []byte, v any) error { return xml.Unmarshal(data, v) }

func TestOriginServesAnyFormat(t *testing.T) {
	data, err := xml.Marshal(order)
	require.NoError(t, err)
	label := none().Label(reflect.TypeOf(order))
	got, err := none().Decode(markup{}, data, label, reflect.TypeFor[Created]())
	require.NoError(t, err)
	assert.Equal(t, Created(order), got)
	_, err = none().Decode(markup{}, data, label, reflect.TypeFor[users.Created]())
	require.ErrorContains(t, err, "other fields")
}
