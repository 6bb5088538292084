// Arduino Uno: an infrared range finder on A0, read in millimetres.
#include <distance.h>

// Prints one reading, and returns it; or -1 where nothing is within the calibrated range.
int32_t report(int32_t counts) {
  int32_t millimetres;  // centimetres with one decimal
  if (distance_predict_q(&counts, &millimetres) != DISTANCE_OK) {
    Serial.println(F("out of range"));
    return -1;
  }
  Serial.print(counts);
  Serial.print(F(" counts: "));
  Serial.print(millimetres);
  Serial.println(F(" mm"));
  return millimetres;
}

#ifdef EMULATED
#include <avr/sleep.h>

#define ROW(counts, cm) {counts, (int)(cm * 10 + 0.5)}
const struct {
  int counts, millimetres;
} samples[] = {
#include <replay.inc>
};

// There is no sensor: replay readings whose distances are known, and stop.
void replay() {
  bool passed = report(0) < 0;
  for (const auto &sample : samples) {
    passed &= labs(report(sample.counts) - sample.millimetres) <= 8;
  }
  Serial.println(passed ? F("PASS") : F("FAIL"));
  Serial.flush();
  cli();
  sleep_mode();
}
#endif

void setup() {
  Serial.begin(115200);
#ifdef EMULATED
  replay();
#endif
}

void loop() {
  report(analogRead(A0));
  delay(100);
}
