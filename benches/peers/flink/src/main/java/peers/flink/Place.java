package peers.flink;

import java.time.DayOfWeek;
import java.time.LocalDate;
import java.util.List;

/** A day and a segment, which together name the boards that a change reaches. */
record Place(int epochDay, String segment) {
    /** The daily and the weekly board, overall and in the segment. */
    List<String> boards() {
        String day = "day:" + LocalDate.ofEpochDay(epochDay);
        String week = weeklyBoard();
        return segment == null ? List.of(day, week) : List.of(day, week, segmented(day), segmented(week));
    }

    String weeklyBoard() {
        return "week:" + LocalDate.ofEpochDay(epochDay).with(DayOfWeek.MONDAY);
    }

    private String segmented(String period) {
        return "segment:" + period + ":region:" + segment;
    }
}
