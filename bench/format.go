package main

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// table prints Markdown that also lines up in a terminal.
func table(out io.Writer, head []string, rows [][]string) {
	rule := make([]string, len(head))
	all := append([][]string{head, rule}, rows...)
	for col := range head {
		width := 3
		for _, row := range all {
			width = max(width, utf8.RuneCountInString(row[col]))
		}
		rule[col] = strings.Repeat("-", width)
	}
	fmt.Fprintln(out)
	for _, row := range all {
		for col, cell := range row {
			fmt.Fprintf(out, "| %-*s ", len(rule[col]), strings.ReplaceAll(cell, "|", " "))
		}
		fmt.Fprintln(out, "|")
	}
}

// brief prints a duration to three digits.
func brief(d time.Duration) string {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}

// grouped prints a whole number with commas.
func grouped[T int | int64 | float64](n T) string {
	text := strconv.FormatFloat(math.Abs(float64(n)), 'f', 0, 64)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	if n < 0 {
		return "-" + text
	}
	return text
}

func ratio[T float64 | time.Duration](a, b T) string {
	return fmt.Sprintf("%.2fx", float64(a)/float64(b))
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return grouped(n) + " " + noun + "s"
}
