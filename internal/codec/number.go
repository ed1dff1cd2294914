package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
)

// A float64 holds every integer that has fewer digits than this.
const longInteger = 16

// hasLongInteger reports whether data may hold an integer that a float64 would round.
func hasLongInteger(data []byte) bool {
	start := 0
	for i, c := range data {
		if c < '0' || c > '9' {
			start = i + 1
		} else if i+1-start == longInteger && (start == 0 || data[start-1] != '.' && data[start-1] != '"') {
			return true
		}
	}
	return false
}

// number returns what a JSON number becomes in an interface: a float64, unless
// that would change an integer's value or the digits that it is written with.
func number(literal string) any {
	f, _ := strconv.ParseFloat(literal, 64) // json.Unmarshal has refused what is out of range
	if len(literal) < longInteger || strings.ContainsAny(literal, ".eE") {
		return f
	}
	printsAlike := strconv.FormatFloat(f, 'f', -1, 64) == literal
	if printsAlike && strconv.FormatFloat(f, 'f', 0, 64) == literal {
		return f
	}
	if n, err := strconv.ParseInt(literal, 10, 64); err == nil {
		return n
	}
	if n, err := strconv.ParseUint(literal, 10, 64); err == nil {
		return n
	}
	if printsAlike { // past 64 bits, so it is far more likely a float64 than an integer
		return f
	}
	return json.Number(literal)
}

func decodeKeepingDigits(data []byte, into reflect.Value) error {
	into.SetZero()
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	if err := d.Decode(into.Addr().Interface()); err != nil {
		return err
	}
	convertNumbers(into)
	return nil
}

// convertNumbers replaces the json.Numbers that a decoder put in v's interfaces.
func convertNumbers(v reflect.Value) {
	if !v.IsValid() {
		return
	}
	tr := traitsOf(v.Type())
	if !tr.hasInterface || tr.unmarshals {
		return
	}
	switch v.Kind() {
	case reflect.Interface:
		if n, ok := reflect.TypeAssert[json.Number](v); ok {
			v.Set(reflect.ValueOf(number(string(n))))
		} else {
			convertNumbers(v.Elem())
		}
	case reflect.Pointer:
		convertNumbers(v.Elem())
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			convertNumbers(v.Index(i))
		}
	case reflect.Map:
		settable := reflect.New(v.Type().Elem()).Elem()
		for key, element := range v.Seq2() {
			settable.Set(element)
			convertNumbers(settable)
			v.SetMapIndex(key, settable)
		}
	case reflect.Struct:
		for _, f := range tr.fields {
			value, _ := v.FieldByIndexErr(f.Index) // invalid behind a nil pointer
			convertNumbers(value)
		}
	}
}

var stringsAndNumbers = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*`)

// checkDigitsReturn tries data on t, whose own unmarshalers fill interfaces out
// of decodeKeepingDigits' reach, and fails if they round an integer.
func checkDigitsReturn(data []byte, t reflect.Type) error {
	into := reflect.New(t).Elem()
	if decodeKeepingDigits(data, into) != nil {
		return nil // it is meant for some other type
	}
	again, _ := json.Marshal(into.Interface())
	returned := map[string]bool{}
	for _, token := range stringsAndNumbers.FindAll(again, -1) {
		returned[string(token)] = true
	}
	for _, token := range stringsAndNumbers.FindAll(data, -1) {
		literal := string(token)
		if literal[0] == '"' || returned[literal] {
			continue
		}
		if _, isFloat := number(literal).(float64); !isFloat {
			return fmt.Errorf("an UnmarshalJSON method in it would round %s; give that number an integer field, or call UseNumber there", literal)
		}
	}
	return nil
}

// markFloats adds ".0" to each large float in an interface that encoding/json
// wrote as an integer, and that would otherwise be decoded as one.
func markFloats(data []byte, v reflect.Value) ([]byte, error) {
	floats, needsMark := map[string]int{}, map[string]bool{}
	err := inspection{float: func(f reflect.Value, inInterface bool) {
		literal := strconv.FormatFloat(f.Float(), 'f', -1, f.Type().Bits())
		if _, staysFloat := number(literal).(float64); !staysFloat {
			floats[literal]++
			needsMark[literal] = needsMark[literal] || inInterface
		}
	}}.visit(v)
	if err != nil || len(floats) == 0 {
		return data, err
	}
	data = stringsAndNumbers.ReplaceAllFunc(data, func(token []byte) []byte {
		literal := string(token)
		if !needsMark[literal] {
			return token
		}
		if floats[literal]--; floats[literal] < 0 {
			err = fmt.Errorf("it holds %s both as a float in an interface and as an integer, which JSON cannot tell apart", literal)
		}
		return []byte(literal + ".0")
	})
	return data, err
}
