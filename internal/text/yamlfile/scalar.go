package yamlfile

import (
	"encoding"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/sandboxrun/sandboxrun/internal/text"
)

func (d *decoder) scalar(n *yaml.Node, v reflect.Value, key string, field Field) {
	if n.Kind != yaml.ScalarNode {
		d.fail(n, `put text that holds ": " or starts with a bracket in quotes`, "%s must be a single value", key)
		return
	}
	mayBeZero := v.Kind() == reflect.Pointer
	if mayBeZero {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	if err := setScalar(v, n.Value, field.Size, mayBeZero); err != nil {
		// These errors read "cause: fix".
		cause, fix := SplitFix(err)
		d.fail(n, fix, "%s: %s", key, cause)
	}
}

var causeAndFix = regexp.MustCompile(`(?s)^((?:"(?:[^"\\]|\\.)*"|[^"])*?): (.*)$`)

// SplitFix takes apart an error worded as "cause: fix". Colons in quoted text do not count.
func SplitFix(err error) (cause, fix string) {
	if parts := causeAndFix.FindStringSubmatch(err.Error()); parts != nil {
		return parts[1], parts[2]
	}
	return err.Error(), "correct it or remove it"
}

func setScalar(v reflect.Value, written string, isSize, mayBeZero bool) (err error) {
	switch target := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(written))
	case *string:
		*target = written
	case *bool:
		*target, err = parseBool(written)
	case *time.Duration:
		*target, err = text.ParseDuration(written)
	case *float64:
		*target, err = parseNumber(written, mayBeZero)
	default:
		var n int64
		if isSize {
			n, err = text.ParseSize(written)
		} else {
			n, err = parseWhole(written, mayBeZero)
		}
		v.SetInt(n)
	}
	return err
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%.80q is neither true nor false: write one of them", text)
}

// maxNumber is far above any sensible value, and exact as a float64.
const maxNumber = 1e15

func parseNumber(text string, mayBeZero bool) (float64, error) {
	n, err := strconv.ParseFloat(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 64)
	switch {
	case err != nil || math.IsNaN(n):
		return 0, fmt.Errorf("%.80q is not a number: write plain digits, with a point for a fraction", text)
	case n > maxNumber:
		return 0, fmt.Errorf("%.80q is too large: write a smaller number", text)
	case n < 0 && mayBeZero:
		return 0, fmt.Errorf("%.80q is negative: write 0 or more", text)
	case n <= 0 && !mayBeZero:
		return 0, fmt.Errorf("%.80q is not above zero: raise it, or leave the key out for its default", text)
	}
	return n, nil
}

func parseWhole(text string, mayBeZero bool) (int64, error) {
	n, err := parseNumber(text, mayBeZero)
	if n != math.Trunc(n) {
		return 0, fmt.Errorf("%.80q is not a whole number: leave out the fraction", text)
	}
	return int64(n), err
}
