<testsuite><testcase classname="tool" name="works"/><testcase classname="tool" name="breaks"><failure message="no"/></testcase></testsuite>
